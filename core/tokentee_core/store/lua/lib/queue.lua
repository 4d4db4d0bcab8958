-- There is a queue for each upstream and tenant. `turns:` lists an upstream's waiting tenants, starting with the one
-- that was served longest ago. A task is set aside while it waits for its turn in a channel, or in the line of an
-- upstream that has `concurrency`. In the line it has the field `position`, and is listed in `inLine:`.
local function idlest_worker(upstream)
  for rank = 0, call('ZCARD', P .. 'load') - 1 do
    local entry = call('ZRANGE', P .. 'load', rank, rank, 'WITHSCORES')
    if call('SISMEMBER', P .. 'serves:' .. entry[1], upstream) == 1 then
      return entry[1], tonumber(entry[2])
    end
  end
end

local function wake_worker(upstream, order)
  local worker = idlest_worker(upstream)
  if worker then
    notify(worker, order or 'claim')
  end
end

-- For a while, an upstream whose worker has left counts as away and not as removed.
local function stop_serving(worker)
  for _, upstream in ipairs(call('SMEMBERS', P .. 'serves:' .. worker)) do
    call('SET', P .. 'left:' .. upstream, '1', 'PX', 600000)
  end
  call('DEL', P .. 'serves:' .. worker)
end

local function enqueue(task, timeout)
  call('ZADD', P .. 'queue:' .. task.upstream .. ':' .. task.tenant, task.created, task.id)
  call('ZADD', P .. 'turns:' .. task.upstream, 'NX', int(micros), task.tenant)
  call('ZADD', P .. 'waiting', int(now() + timeout), task.id)
  wake_worker(task.upstream)
end

local function aside_key(task)
  return P .. 'aside:' .. task.upstream .. ':' .. task.tenant
end

local function say_waiting(task, reason, position)
  local event = format('{"type":"waiting","reason":"%s"%s}', reason, position and ',"position":' .. int(position) or '')
  write(task.id, call('HGET', P .. 'routes', task.id), 'e', event)
end

-- `kind` is "join" or "leave". Tasks that have no user take their turns as one.
local function tell_line(kind, task, ...)
  local user = task.user or task.payer or '-'
  send_update(home_of(task.upstream), kind, task.upstream, task.created .. task.id, task.tenant, user, ...)
end

local function leave_queue(task)
  local queue = P .. 'queue:' .. task.upstream .. ':' .. task.tenant
  call('ZREM', queue, task.id)
  if call('EXISTS', queue) == 0 then
    call('ZREM', P .. 'turns:' .. task.upstream, task.tenant)
  end
end

local function dequeue(task)
  leave_queue(task)
  call('ZREM', P .. 'waiting', task.id)
  if task.position then
    call('ZREM', P .. 'inLine:' .. task.upstream, task.id)
    tell_line('leave', task)
  end
  if task.position or task.behind then
    call('ZREM', aside_key(task), task.id)
    call('HDEL', task.key, 'position', 'behind')
    task.position, task.behind = nil, nil
  end
end
