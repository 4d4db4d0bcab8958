-- Fails the tasks that have waited too long for a worker.
--
-- Input:   the lease's length
-- Result:  {how many it failed, 1 if more are left}
-- Needs:   topic sweep
local function check_turn(task)
  local open = P .. 'open:' .. task.channel
  local oldest = call('ZRANGE', open, 0, 0)[1]
  if oldest and oldest ~= task.id and call('HGET', P .. 'task:' .. oldest, 'created') == false then
    call('ZREM', open, oldest)
  end
  call('ZADD', P .. 'waiting', int(now() + CHECK_TURN_EVERY), task.id)
  pass_turn(task)
end

run_even_if_full()
return sweep_tasks('waiting', ARGV[1], function(task)
  if task.ended then
    return false
  elseif task.behind then
    return check_turn(task)
  elseif task.position then
    fail(task, 'queue_timeout', 'The upstream ' .. task.upstream .. ' had no room for this task in time (concurrency).')
  elseif task.attempt ~= '0' then
    fail_orphan(task)
  else
    fail(task, 'queue_timeout', 'No worker took this task in time. Check that a worker serves the upstream '
      .. task.upstream .. ' and has room.')
  end
  return true
end)
