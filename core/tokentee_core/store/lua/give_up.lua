-- Cancels a task whose caller has given up on the reply, unless the answer is complete: clients hang up at its last event.
--
-- Input:   tenant, taskId, the gateway whose reader has hung up or "" if the caller has said so itself
-- Result:  1 if it was cancelled, or nil if there is no such task
-- Needs:   topic
local id, gateway = ARGV[2], ARGV[3]
run_even_if_full()
return with_task(id, function(task)
  if task.tenant ~= ARGV[1] then
    return nil
  elseif task.ended or call('HGET', task.key, 'complete') == '1' then
    return 0
  elseif gateway ~= '' then
    change_watch('SREM', gateway, 'R' .. id, '')
    if call('HEXISTS', P .. 'routes', id) == 1 then
      return 0
    end
  end
  cancel(task, gateway ~= '' and 'unwatched')
  return 1
end)
