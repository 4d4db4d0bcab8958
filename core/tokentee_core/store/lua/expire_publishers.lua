-- Fails the tasks whose publisher has been silent for too long. A batch does not move its task's deadline; this does.
--
-- Input:   the lease's length
-- Result:  {how many it failed, 1 if more are left}
run_even_if_full()
local ids, more = overdue('publishers', ARGV[1])
local failed = 0

local function fail_if_silent(task)
  local deadline = (call('HGET', task.key, 'heard') or 0) + task.silence
  if task.ended then
    return
  elseif deadline > now() then
    return call('ZADD', P .. 'publishers', int(deadline), task.id)
  end
  fail_published(task, 'publisher_lost', 'The publisher of this task fell silent (publisher_timeout).')
  failed = failed + 1
end

for _, id in ipairs(ids) do
  call('ZREM', P .. 'publishers', id)
  with_task(id, fail_if_silent)
end
return {failed, more and 1 or 0}
