-- ARGV: tenant, taskId, "erase" to delete the task as well. Returns how many tasks it stopped, or nil if none exists.
local task = load_task(ARGV[2])
if not task or task.tenant ~= ARGV[1] then
  return nil
end
run_even_if_full()
local stopped = task.ended and 0 or 1
if not task.ended then
  abort(task)
end
if ARGV[3] == 'erase' then
  call('UNLINK', task.key, P .. 'log:' .. task.id, P .. 'text:' .. task.id)
  call('LREM', P .. 'recent:' .. task.tenant, 0, task.id)
  settle_duty('webhook:' .. task.tenant, task.id)
  if task.bubble then
    call('HDEL', P .. 'steps:' .. task.bubble, task.step)
  end
  if task.channel then
    call('ZREM', P .. 'closed:' .. task.channel, task.id)
    call('ZREM', P .. 'all:' .. task.channel, task.id)
  end
end
return stopped
