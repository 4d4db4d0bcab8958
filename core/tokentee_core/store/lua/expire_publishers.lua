-- Fails the tasks whose publisher has been silent for too long. A batch does not move its task's deadline; this does.
--
-- Input:   the lease's length
-- Result:  {how many it failed, 1 if more are left}
-- Needs:   publisher topic sweep
run_even_if_full()
return sweep_tasks('publishers', ARGV[1], function(task)
  local deadline = (call('HGET', task.key, 'heard') or 0) + task.silence
  if task.ended then
    return false
  elseif deadline > now() then
    call('ZADD', P .. 'publishers', int(deadline), task.id)
    return false
  end
  fail_published(task, 'publisher_lost', 'The publisher of this task fell silent (publisher_timeout).')
  return true
end)
