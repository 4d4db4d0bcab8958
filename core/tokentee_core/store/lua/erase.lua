-- Erases a task. One that has not ended is cancelled first, so that its viewers and its worker are told.
--
-- Input:   tenant, taskId
-- Result:  1 if it was cancelled now, 0 if it had ended, or nil if there is no such task
local MOST_ERASED = 10000

-- The task's place is remembered, so that a listing can go on after it.
local function remove_from_channel(task)
  local erased = P .. 'erased:' .. task.channel
  call('ZREM', P .. 'closed:' .. task.channel, task.id)
  call('ZREM', P .. 'all:' .. task.channel, task.id)
  call('ZADD', erased, task.created, task.id)
  call('ZREMRANGEBYRANK', erased, 0, -MOST_ERASED - 1)
  call('PEXPIRE', erased, task.keep)
end

return with_task(ARGV[2], function(task)
  if task.tenant ~= ARGV[1] then
    return nil
  end
  run_even_if_full()
  local was_unfinished = not task.ended
  local ending = was_unfinished and cancel(task) or {}
  call('UNLINK', task.key, P .. 'log:' .. task.id, text_key(task.id), P .. 'reply:' .. task.id,
    P .. 'tail:' .. task.id)
  refund(task)
  call('LREM', P .. 'recent:' .. task.tenant, 0, task.id)
  remove_outbox_item('webhook:' .. task.tenant, task.id)
  if ending.usage then -- The tenant is billed for the call, so its webhook still comes, with nothing of the content.
    ending.providerData = nil
    local facts = {task.about, task.attempt, task.created, task.ended, done_event('cancelled', ending)}
    schedule_webhook(task, '[' .. table.concat(facts, ',') .. ']')
  end
  if task.bubble then
    call('HDEL', P .. 'steps:' .. task.bubble, task.step)
  end
  if task.channel then
    remove_from_channel(task)
  end
  return was_unfinished and 1 or 0
end)
