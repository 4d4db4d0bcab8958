-- Reads the state of some tasks, and the start of their transcripts.
--
-- Input:   tenant, "1" if the caller counts as watching them just now, the most bytes to return, then taskIds
-- Result:  {how many taskIds it got to, {slice, status, attempt, providerData, history}... of those that exist}
-- Needs:   slice
local tenant, is_watching, rows = ARGV[1], ARGV[2] == '1', {}
inline_room = tonumber(ARGV[3])

local function read(task)
  if task.tenant ~= tenant then
    return
  elseif is_watching and task.grace then
    run_even_if_full()
    reset_unwatched_timer(task)
  end
  local slice, fields = slice_of(task, '0', '+', true), call('HMGET', task.key, 'providerData', 'history')
  local provider_data = fields[1] or 'null'
  inline_room = inline_room - #provider_data
  rows[#rows + 1] = slice and {slice, task.status, task.attempt, provider_data, fields[2]}
end

for i = 4, #ARGV do
  with_task(ARGV[i], read)
  if inline_room <= 0 then
    return {i - 3, rows}
  end
end
return {#ARGV - 3, rows}
