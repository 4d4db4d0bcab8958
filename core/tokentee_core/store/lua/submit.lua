-- Creates a task and queues it. Its job has just been stored, with a short time to live.
-- A task with the field `silence` is published, and runs at once. Running it twice with one taskId makes one task.
--
-- Input:   taskId, the fields of the task's hash as JSON, the limits as JSON, its msgId as JSON, its `queued` event,
--          the length of its job, or 0 to record as failed a task that a failover may have lost
--          The limits have `charge` if the quotas' home is here, and otherwise `refusal` if admit.lua gave one.
-- Result:  the fields of Receipt in records.py
-- Needs:   quota
local task, limits, msg_id, queued = cjson.decode(ARGV[2]), cjson.decode(ARGV[3]), ARGV[4], ARGV[5]
task.id, task.key = ARGV[1], P .. 'task:' .. ARGV[1]
local job, job_length = job_key(task.id), tonumber(ARGV[6])
local size = job_length + #queued + TASK_OVERHEAD

local function decline(outcome, existing, refusal)
  call('UNLINK', job)
  return {outcome, existing and existing.id or '', existing and existing.created or 0, refusal}
end

local function exceeded_limit()
  local tenant, token = unpack(accounts_of(task))
  return call('ZCARD', P .. 'unfinished:' .. task.tenant) >= limits.tenant and 'tenant_full'
    or token and call('ZCARD', P .. 'open:' .. task.channel) >= limits.channel and 'channel_full'
    or not task.silence and call('ZCARD', P .. 'waiting') >= limits.queue and 'queue_full'
    or token and stored_bytes(token) + size > limits.channelBytes and 'channel_storage_full'
    or stored_bytes(tenant) + size > limits.tenantBytes and 'tenant_storage_full'
end

local function is_channel_busy()
  return task.channel and call('ZCARD', P .. 'open:' .. task.channel) > call('SCARD', P .. 'open:' .. task.bubble)
end

-- The newest go first, so that none is given its turn meanwhile. Returns whether it has found any.
local function interrupt_others()
  local open, found = P .. 'open:' .. task.channel, 0
  for _, id in ipairs(call('ZREVRANGE', open, 0, PAGE - 1)) do
    if found < ENDINGS and call('HGET', P .. 'task:' .. id, 'bubble') ~= task.bubble then
      with_task(id, function(other)
        call('SET', P .. 'stopped:' .. other.bubble, '1', 'PX', limits.stoppedFor)
        return other.ended or cancel(other, 'interrupted')
      end)
      call('ZREM', open, id)
      found = found + 1
    end
  end
  return found > 0
end

local function store_hash()
  local fields = {'attempt', '0'}
  for name, value in pairs(task) do
    if name ~= 'id' and name ~= 'key' then
      table.insert(fields, name)
      table.insert(fields, value)
    end
  end
  call('HSET', task.key, unpack(fields))
end

local function add_to_indexes()
  begin_indexing(task)
  call('ZADD', P .. 'unfinished:' .. task.tenant, task.created, task.id)
  if task.bubble then
    call('HSET', P .. 'steps:' .. task.bubble, task.step, task.id)
    call('PERSIST', P .. 'steps:' .. task.bubble)
    call('SADD', P .. 'open:' .. task.bubble, task.id)
    call('PEXPIRE', P .. 'open:' .. task.bubble, WEEK) -- A worker of 0.1.0 would leave it behind.
  end
  if task.channel then
    call('ZADD', P .. 'open:' .. task.channel, task.created, task.id)
    call('ZADD', P .. 'all:' .. task.channel, task.created, task.id)
    call('PERSIST', P .. 'all:' .. task.channel)
  end
end

local function is_stopped()
  return task.channel and call('EXISTS', P .. 'stopped:' .. task.bubble) == 1
end

local function create(is_busy)
  task.status = 'queued'
  task.charges = charge(task, size, math.max(task.keep, limits.queueTimeout))
  local route = update_route(task)
  if route then
    notify_watchers(route, task.id, next_id(), 'n', msg_id)
  end
  task.created = write(task.id, route, 'e', queued)
  store_hash()
  add_to_indexes()
  if is_stopped() then
    cancel(task)
    return 'cancelled'
  elseif job_length == 0 then
    fail(task, 'state_lost', 'A failover of Redis lost this task, which may have run. Submit it with a new msgId.')
    return 'created'
  end
  reset_unwatched_timer(task)
  if task.silence then
    call('UNLINK', job)
  end
  if is_busy and limits.onBusy == 'queue' then
    wait_for_turn(task, limits.queueTimeout)
    return 'waiting'
  end
  start(task, limits.queueTimeout)
  return 'created'
end

local earlier = with_task(task.bubble and call('HGET', P .. 'steps:' .. task.bubble, task.step) or task.id, function(it)
  return it
end)
if earlier and earlier.id == task.id then
  return {'created', earlier.id, earlier.created}
elseif earlier then
  return decline(earlier.digest == task.digest and 'exists' or 'conflict', earlier)
end
-- A step of a bubble that has been stopped starts as cancelled, and must not interrupt what came after it.
local is_busy = job_length > 0 and limits.onBusy and is_channel_busy() and not is_stopped()
local outcome = exceeded_limit() or length_of(job) ~= job_length and 'job_lost'
  or is_busy and limits.onBusy == 'reject' and 'channel_busy'
if outcome then
  return decline(outcome)
end
local refusal = job_length > 0 and (limits.refusal or limits.charge and refusal_by_quotas(limits.charge))
-- What is interrupted frees what it has reserved of a budget.
local would_start = not refusal or refusal[1] == 'budget_reserved'
if is_busy and limits.onBusy == 'interrupt' and would_start and interrupt_others() then
  return decline('interrupting')
elseif refusal then
  return decline('over_quota', nil, refusal)
elseif limits.charge and job_length > 0 then
  use_quotas(task.id, limits.charge)
end
call('PERSIST', job)
local ok
ok, outcome = guard(task.id, create, is_busy)
return ok and {outcome, task.id, task.created} or decline('broken')
