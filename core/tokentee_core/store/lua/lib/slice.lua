-- A slice is the stretch of a task's transcript that a reader lacks. It has the fields of Slice in records.py.
local inline_room = 0 -- How many more bytes of transcripts the script may put into its reply.

-- The bytes that reading a whole task brings.
local function size_of(id)
  return length_of(text_key(id)) + call('HSTRLEN', P .. 'task:' .. id, 'providerData')
end

local function holds(task, id)
  return task.ended == id or entry_at(task.id, id) == id
end

-- `upto` is an id, or "+" for now. Returns nil if the task had no event by then.
local function slice_of(task, after, upto, whole)
  local last, _, stop = entry_at(task.id, upto)
  local ended = task.ended and (upto == '+' or tonumber(task.ended) <= tonumber(upto)) and task.ended
  local logged, start, head = last and 1 or 0, 0, ''
  if ended and not last then
    last, stop = ended, length_of(text_key(task.id))
  elseif not last then
    return nil
  elseif after ~= '0' and not whole then
    local _, its_head, size = entry_at(task.id, after)
    start, head = size or 0, its_head or ''
  end
  local is_missing = not ended or tonumber(ended) > tonumber(after)
  local length = is_missing and math.min(stop - start, inline_room) or 0
  local first = length > 0 and range_of(text_key(task.id), start, start + length - 1) or ''
  inline_room = inline_room - length
  return {task.id, task.about, task.created, ended or '0', last, logged, head, start, stop, first}
end
