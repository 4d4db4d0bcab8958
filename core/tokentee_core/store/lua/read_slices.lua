-- Reads a page of the slices that survey.lua has found, in the order in which their tasks were created.
--
-- Input:   the fields of SliceQuery in records.py, then the most bytes to return
-- Result:  {slices, when the last task that it looked at was created, or nil at the end}
-- Needs:   topic slice
local topic, channel, after, upto, since, whole, is_present, created_after, newest = unpack(ARGV, 1, 9)
inline_room = tonumber(ARGV[10])
local ids, cursor = page_of_index(P .. 'all:' .. channel, created_after, nil, newest)
local slices = {}

local function read(task)
  local is_wanted = topic == task.bubble or topic == channel and tonumber(task.ended or since) >= tonumber(since)
  if is_wanted then
    -- A slow viewer may get here after the task has ended and its log has expired, and has no later chance.
    slices[#slices + 1] = slice_of(task, after, upto, whole == '1')
      or is_present == '1' and slice_of(task, after, '+', true) or nil
  end
  return task.created
end

for i, id in ipairs(ids) do
  local created = with_task(id, read)
  if created and inline_room <= 0 and i < #ids then
    return {slices, created}
  end
end
return {slices, cursor ~= '' and cursor}
