-- Cancels a page of a bubble's steps, and remembers to cancel those that are submitted soon after.
--
-- Input:   bubble, a cursor, for how long to remember, then pairs of an account and the most early cancels that it
--          may have
-- Result:  {{step, taskId, its size}..., the next cursor or nil at the end},
--          or nil past a limit
-- Needs:   topic slice
local bubble, cursor, remember_for = ARGV[1], ARGV[2], ARGV[3]
run_even_if_full()

-- Only a cancel that names no task counts against the limits, so stopping a real answer always works.
if call('EXISTS', P .. 'steps:' .. bubble, P .. 'stopped:' .. bubble) == 0 then
  for i = 4, #ARGV, 2 do
    if call('ZCOUNT', P .. 'early:' .. ARGV[i], '(' .. int(now()), '+inf') >= tonumber(ARGV[i + 1]) then
      return nil
    end
  end
  for i = 4, #ARGV, 2 do
    local early = P .. 'early:' .. ARGV[i]
    remove_all(early, call('ZRANGEBYSCORE', early, '-inf', int(now()), 'LIMIT', 0, 10))
    call('ZADD', early, int(now() + remember_for), bubble)
    call('PEXPIRE', early, remember_for)
  end
end
call('SET', P .. 'stopped:' .. bubble, '1', 'PX', remember_for)

local ids, next_cursor = page_of_steps(bubble, cursor)
local cancelled, steps = 0, {}
for _, id in ipairs(ids) do
  if cancelled == ENDINGS then
    return {steps, cursor}
  end
  with_task(id, function(task)
    if not task.ended then
      cancel(task)
      cancelled = cancelled + 1
    end
    table.insert(steps, {tonumber(task.step), id, size_of(id)})
  end)
end
return {steps, next_cursor ~= '' and next_cursor}
