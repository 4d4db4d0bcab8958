-- Erases a task. One that has not ended is cancelled first, so that its viewers and its worker are told.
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

-- The tenant is billed for the call, so its webhook still comes, with nothing of the content. If the user is erased
-- before it has been delivered, it loses the names too.
local function schedule_last_webhook(task, ending)
  ending.providerData = nil
  local facts = table.concat({task.attempt, task.created, task.ended, done_event('cancelled', ending)}, ',')
  if schedule_webhook(task, '[' .. task.about .. ',' .. facts .. ']') and task.user then
    local nameless = format('["%s",%d,null,"%s"]', task.id, task.step, task.upstream)
    call('HSET', outbox_item_key(task.id), 'nameless', '[' .. nameless .. ',' .. facts .. ']')
    call('SADD', P .. 'lastWebhooks:' .. task.user, task.id)
    call('PEXPIRE', P .. 'lastWebhooks:' .. task.user, DAY)
  end
end

-- Returns 1 if it was cancelled now, and otherwise 0.
local function erase(task)
  run_even_if_full()
  local was_unfinished = not task.ended
  local ending = was_unfinished and cancel(task) or {}
  call('UNLINK', task.key, P .. 'log:' .. task.id, text_key(task.id), P .. 'reply:' .. task.id,
    P .. 'tail:' .. task.id)
  refund(task)
  remove_from_index(task, task.status)
  remove_outbox_item('webhook:' .. task.tenant, task.id)
  if ending.usage then
    schedule_last_webhook(task, ending)
  end
  if task.bubble then
    call('HDEL', P .. 'steps:' .. task.bubble, task.step)
  end
  if task.channel then
    remove_from_channel(task)
  end
  return was_unfinished and 1 or 0
end
