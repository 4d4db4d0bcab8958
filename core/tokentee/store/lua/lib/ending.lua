-- How an attempt or a task ends. finish() is the only writer of `done`.
local OWNERS_HEAD_START = 2000 -- A live owner makes its own stop call sooner than this.

local function disown(task, stop_delay)
  if task.stop and stop_delay then
    schedule_duty('stop:' .. task.upstream, task.stop, stop_delay)
  elseif task.stop then
    settle_duty('stop:' .. task.upstream, task.stop)
  end
  call('HDEL', P .. 'owned:' .. task.worker, task.id)
  call('HDEL', task.key, 'worker', 'fence', 'stop', 'restart')
  call('ZADD', P .. 'load', 'XX', 'INCR', '-1', task.worker)
  task.worker, task.stop = nil, nil
end

local function close_in_channel(task, ended)
  local closed, all = P .. 'closed:' .. task.channel, P .. 'all:' .. task.channel
  call('ZREM', P .. 'open:' .. task.channel, task.id)
  call('ZADD', closed, ended, task.id)
  for _, id in ipairs(call('ZRANGEBYSCORE', closed, '-inf', int(micros - task.keep * 1000), 'LIMIT', 0, 100)) do
    call('ZREM', closed, id)
    call('ZREM', all, id)
  end
  call('PEXPIRE', closed, task.keep)
  if call('EXISTS', P .. 'open:' .. task.channel) == 0 then
    call('PEXPIRE', all, task.keep)
  end
end

local function finish(task, status, done)
  if task.worker then
    disown(task, status == 'cancelled' and OWNERS_HEAD_START or status == 'failed' and 0)
  else
    dequeue(task)
  end
  local route = call('HGET', P .. 'routes', task.id)
  task.ended = write(task.id, route, 'z', done)
  if route then
    call('HDEL', P .. 'routes', task.id)
    for _, gateway in ipairs(call('SMEMBERS', P .. 'watchers:' .. task.id)) do
      call('SREM', P .. 'watching:' .. gateway, task.id)
    end
  end
  call('UNLINK', P .. 'job:' .. task.id, P .. 'watchers:' .. task.id)
  if task.grace then
    call('ZREM', P .. 'unwatched', task.id)
  end
  call('HSET', task.key, 'status', status, 'ended', task.ended)
  call('HDEL', task.key, 'providerData', 'grace', 'keepLog', 'attempts', 'patience')
  call('PEXPIRE', task.key, task.keep)
  call('PEXPIRE', P .. 'log:' .. task.id, task.keepLog)

  -- APPEND leaves up to a megabyte of spare room, which a rewrite gives back.
  local text = P .. 'text:' .. task.id
  if call('STRLEN', text) < 1048576 then
    call('SET', text, call('GET', text))
  end
  call('PEXPIRE', text, task.keep)

  if task.channel then
    close_in_channel(task, task.ended)
  end
  if task.bubble and #unfinished_of(task.bubble) == 0 then
    call('PEXPIRE', P .. 'steps:' .. task.bubble, task.keep)
  end
  local recent = P .. 'recent:' .. task.tenant
  call('ZREM', P .. 'unfinished:' .. task.tenant, task.id)
  call('LPUSH', recent, task.id)
  call('LTRIM', recent, '0', '49')
  call('PEXPIRE', recent, task.keep)
  if call('EXISTS', P .. 'hooked:' .. task.tenant) == 1 then
    store_duty(task.id, '')
    schedule_duty('webhook:' .. task.tenant, task.id, 0)
  end
end

-- Ends a task over its worker's head. Without a code, that is a cancel.
local function abort(task, code, message)
  local status = code and 'failed' or 'cancelled'
  local failure = code and format('{"code":"%s","message":"%s"}', code, message) or 'null'
  if task.worker then
    tell(task.worker, task.fence)
  end
  finish(task, status, '{"type":"done","status":"' .. status .. '","finishReason":null,"usage":null,"error":'
    .. failure .. ',"providerData":' .. (task.providerData or 'null') .. '}')
end

local function abort_for_lost_worker(task, why)
  abort(task, 'worker_lost', 'The worker that ran this task was lost, and ' .. why .. '. Submit it again with a new msgId.')
end

local function requeue(task)
  tell(task.worker, task.fence)
  disown(task, 0)
  call('HSET', task.key, 'status', 'queued')
  enqueue(task, task.patience)
end

local function restart_or_fail(task)
  if not task.restart then
    abort_for_lost_worker(task, 'a call to this upstream is not repeated because it may have side effects')
  elseif tonumber(task.attempt) >= tonumber(task.attempts) then
    abort_for_lost_worker(task, 'it has had all its ' .. task.attempts .. ' attempts')
  else
    requeue(task)
  end
end

-- Clears up after a process, a bounded part at a time. Returns how many tasks it took away, and whether more is left.
local function retire(member, rescue)
  local tasks = call('HRANDFIELD', P .. 'owned:' .. member, 200)
  local topics = call('SRANDMEMBER', P .. 'watching:' .. member, 500)
  call('ZREM', P .. 'load', member)
  for _, id in ipairs(tasks) do
    local task = load_task(id)
    if task then
      rescue(task)
    end
    call('HDEL', P .. 'owned:' .. member, id)
  end
  for _, topic in ipairs(topics) do
    change_watch('SREM', member, topic)
  end
  -- The count of its notices starts again, which tells a process that was only frozen to read everything anew.
  notices[member] = nil
  call('HDEL', P .. 'notices', member)
  if call('EXISTS', P .. 'owned:' .. member, P .. 'watching:' .. member) > 0 then
    return #tasks, true
  end
  call('ZREM', P .. 'leases', member)
  call('HDEL', P .. 'batches', member)
  call('HDEL', P .. 'workers', member)
  call('DEL', P .. 'serves:' .. member)
  return #tasks, false
end
