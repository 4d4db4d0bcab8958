-- Reads a stretch of a task's reply. It starts watching in the same step, so nothing falls between.
--
-- Input:   tenant, taskId, the gateway or "" for a worker, the number of the first block to read, how many to read
-- Result:  the fields of ReplyPage in records.py, or nil if there is no such task
-- Needs:   topic
local tenant, id, gateway, first, count = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])

return with_task(id, function(task)
  if task.tenant ~= tenant then
    return nil
  elseif not task.ended and task.caller and gateway ~= '' then
    run_even_if_full()
    ensure_lease(gateway)
    change_watch('SADD', gateway, 'R' .. id, '')
  end
  local fields, stored = call('HMGET', task.key, 'api', 'head', 'own'), call('LLEN', P .. 'reply:' .. id)
  local blocks, has_more = call('LRANGE', P .. 'reply:' .. id, first, first + count - 1), first + count < stored
  local tail = not has_more and first <= stored and call('GET', P .. 'tail:' .. id) or ''
  return {task.upstream, task.caller or '', fields[1] or '', fields[2], blocks, tail, has_more and 1 or 0,
    task.ended and 1 or 0, fields[3] and 1 or 0}
end)
