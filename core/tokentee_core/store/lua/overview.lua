-- Describes the workers, the queues and a tenant's latest tasks.
--
-- Input:   a tenant, or "" for the queues of all tenants
-- Result:  {{a live worker's profile, 1 if it takes tasks}..., {upstream, depth, the oldest task's wait in
--          microseconds}..., unfinished tasks, {1 if unfinished, when it was created, taskId}...}
local tenant, workers, queues = ARGV[1], {}, {}
for _, member in ipairs(call('ZRANGEBYSCORE', P .. 'leases', int(now()), '+inf')) do
  local profile = call('HGET', P .. 'workers', member)
  if profile then
    table.insert(workers, {profile, call('EXISTS', P .. 'serves:' .. member)})
  end
end

local upstreams = call('HKEYS', P .. 'upstreams')
if call('HEXISTS', P .. 'upstreams', 'default') == 0 then
  table.insert(upstreams, 'default')
end
for _, upstream in ipairs(upstreams) do
  local depth, oldest = 0, micros
  for _, waiting in ipairs(tenant == '' and call('ZRANGE', P .. 'turns:' .. upstream, 0, -1) or {tenant}) do
    local queue = P .. 'queue:' .. upstream .. ':' .. waiting
    depth = depth + call('ZCARD', queue)
    oldest = math.min(oldest, tonumber(call('ZRANGE', queue, 0, 0, 'WITHSCORES')[2] or micros))
  end
  table.insert(queues, {upstream, depth, micros - oldest})
end

local latest = {}
for _, id in ipairs(call('ZREVRANGE', P .. 'unfinished:' .. tenant, 0, 49)) do
  table.insert(latest, {1, call('ZSCORE', P .. 'unfinished:' .. tenant, id), id})
end
for _, id in ipairs(call('LRANGE', P .. 'recent:' .. tenant, 0, -1)) do
  table.insert(latest, {0, call('HGET', P .. 'task:' .. id, 'created') or '0', id})
end
return {workers, queues, call('ZCARD', P .. 'unfinished:' .. tenant), latest}
