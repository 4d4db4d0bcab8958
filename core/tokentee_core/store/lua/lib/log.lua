-- A task's events are written twice. `log:` is a stream with an entry for each id that a viewer may resume from.
-- `text:` is the transcript, in which neighbouring pieces are joined. A log entry holds the transcript's length so far.
--
-- A transcript is records of "head TAB body TAB id LF". The last one is left open, so that the next piece can join it.
-- A large event comes in fragments. Its record has the head "x", which readers skip, until the last fragment has come.
local LONGEST_LOGGED_BODY = 256

-- Returns the id, head and transcript length of a task's last entry at or before an id.
local function entry_at(task_id, id)
  local entry = call('XREVRANGE', P .. 'log:' .. task_id, id, '-', 'COUNT', '1')[1]
  if entry then
    return string.sub(entry[1], 1, -3), entry[2][2], tonumber(entry[2][6])
  end
end

-- Returns the transcript's length.
local function extend_transcript(task_id, id, head, body, joins)
  local text, addition, previous = text_key(task_id), body, nil
  if not joins then
    previous = entry_at(task_id, '+') or call('EXISTS', text) == 1 and int(id - 1)
    addition = (previous and '\t' .. previous .. '\n' or '') .. head .. '\t' .. body
  end
  local size = append_to(text, addition)
  if size == #addition and (joins or previous) then
    call('UNLINK', text, P .. 'log:' .. task_id)
    error('its transcript is gone', 0)
  end
  return size
end

local function write(task_id, route, head, body, joins)
  local id = next_id()
  local size = extend_transcript(task_id, id, head, body, joins)
  -- Viewers are told next, so that they agree with the transcript even if the log refuses the entry.
  if route then
    notify_watchers(route, task_id, id, head, body)
  end
  call('XADD', P .. 'log:' .. task_id, id, 'head', head, 'body', #body <= LONGEST_LOGGED_BODY and body or '',
    'size', format('%d', size))
  return id
end

local function write_fragment(task_id, body, joins)
  extend_transcript(task_id, next_id(), 'x', body, joins)
end

-- Returns where in the transcript the record of the fragments starts.
local function fragments_start(task_id)
  local previous, _, size = entry_at(task_id, '+')
  return size + #previous + 2
end

-- Gateways are told to read the event from the transcript, so that it does not hold up their other notices.
local function write_last_fragment(task_id, route, head, body)
  set_byte(text_key(task_id), fragments_start(task_id), head)
  local id = write(task_id, false, head, body, true)
  if route then
    notify_watchers(route, task_id, id, 'x', '')
  end
  return id
end
