-- ARGV: the task's fields as JSON, and the `queued` event. Its job has just been stored, with a short time to live.
-- Returns {outcome, taskId, id of `queued`}. Running it twice with one taskId makes one task.
local given, queued = cjson.decode(ARGV[1]), ARGV[2]
local task, limits = given.task, given.limits
task.id, task.key = given.id, P .. 'task:' .. given.id

local function decline(...)
  call('UNLINK', P .. 'job:' .. task.id)
  return {...}
end

local twin = load_task(task.bubble and call('HGET', P .. 'steps:' .. task.bubble, task.step) or task.id)
if twin and twin.id == task.id then
  return {'created', twin.id, twin.created}
elseif twin then
  return decline(twin.digest == task.digest and 'exists' or 'conflict', twin.id, twin.created)
elseif call('ZCARD', P .. 'unfinished:' .. task.tenant) >= limits.tenant then
  return decline('tenant_full')
elseif limits.channel and call('ZCARD', P .. 'open:' .. task.channel) >= limits.channel then
  return decline('channel_full')
elseif call('ZCARD', P .. 'waiting') >= limits.queue then
  return decline('queue_full')
elseif call('PERSIST', P .. 'job:' .. task.id) == 0 then
  return decline('job_lost')
end

local route = reroute(task)
if route then
  announce(route, task.id, next_id(), 'n', given.name)
end
task.created = write(task.id, route, 'e', queued)

local fields = {'status', 'queued', 'attempt', '0'}
for name, value in pairs(task) do
  if name ~= 'id' and name ~= 'key' then
    table.insert(fields, name)
    table.insert(fields, value)
  end
end
call('HSET', task.key, unpack(fields))
call('ZADD', P .. 'unfinished:' .. task.tenant, task.created, task.id)
if task.bubble then
  call('HSET', P .. 'steps:' .. task.bubble, task.step, task.id)
  call('PERSIST', P .. 'steps:' .. task.bubble)
end
if task.channel then
  call('ZADD', P .. 'open:' .. task.channel, task.created, task.id)
  call('ZADD', P .. 'all:' .. task.channel, task.created, task.id)
  call('PERSIST', P .. 'all:' .. task.channel)
end

if task.channel and call('EXISTS', P .. 'stopped:' .. task.bubble) == 1 then
  abort(task)
  return {'cancelled', task.id, task.created}
end
mark_seen(task)
enqueue(task, limits.wait)
return {'created', task.id, task.created}
