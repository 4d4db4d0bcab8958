-- Describes the workers and the queues. Tasks that wait for their turn in a channel count only for their own tenant.
--
-- Input:   a tenant, or "" for the queues of all tenants
-- Result:  {{a live worker's profile, 1 if it takes tasks}..., {upstream, depth, the oldest task's wait in
--          microseconds, running tasks, failed tasks of the last hour}..., unfinished tasks}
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
  local keys = {tenant == '' and P .. 'inLine:' .. upstream or aside_key({upstream = upstream, tenant = tenant})}
  for _, waiting in ipairs(tenant == '' and call('ZRANGE', P .. 'turns:' .. upstream, 0, -1) or {tenant}) do
    table.insert(keys, P .. 'queue:' .. upstream .. ':' .. waiting)
  end
  for _, queue in ipairs(keys) do
    depth = depth + call('ZCARD', queue)
    oldest = math.min(oldest, tonumber(call('ZRANGE', queue, 0, 0, 'WITHSCORES')[2] or micros))
  end
  local running = call('ZCARD', index_key('T' .. tenant, upstream, 'running'))
  local failed = call('ZCOUNT', index_key('T' .. tenant, upstream, 'failed'), int(micros - 3600e6), '+inf')
  table.insert(queues, {upstream, depth, micros - oldest, running, failed})
end

return {workers, queues, call('ZCARD', P .. 'unfinished:' .. tenant)}
