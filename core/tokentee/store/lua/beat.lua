-- Renews a process's lease, and does the sweeping that is due.
-- ARGV: member, lease, how long a dead worker's tasks wait for another worker, a worker's profile as JSON, and "1"
-- if this process has been in touch with Redis for long enough to judge others.
-- Returns {1 if more sweeping is due, tasks taken from dead workers, tasks cancelled as unwatched}.
local member, lease, patience, profile = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
local is_worker, PART = profile ~= '', 200
run_even_if_full()
call('ZADD', P .. 'leases', int(now + lease), member)
notices_for(member) -- An empty notice shows that the subscription is alive.

if is_worker and (call('HSET', P .. 'workers', member, profile) == 1 or call('EXISTS', P .. 'announced') == 0) then
  for name, offer in pairs(cjson.decode(profile).offers) do
    call('SADD', P .. 'serves:' .. member, name)
    call('HSET', P .. 'upstreams', name, offer)
  end
  for _, other in ipairs(call('HVALS', P .. 'workers')) do
    other = cjson.decode(other)
    for name in pairs(other.offers) do
      call('SET', P .. 'offered:' .. name, '1', 'PX', WEEK)
    end
    for _, tenant in ipairs(other.webhooks) do
      call('SET', P .. 'hooked:' .. tenant, '1', 'PX', 86400000)
    end
  end
  -- An upstream outlives its workers, which may be scaled to zero, but not for ever.
  for _, name in ipairs(call('HKEYS', P .. 'upstreams')) do
    if call('EXISTS', P .. 'offered:' .. name) == 0 then
      call('HDEL', P .. 'upstreams', name)
    end
  end
  call('PEXPIRE', P .. 'upstreams', WEEK)
  call('SET', P .. 'announced', '1', 'PX', 3600000)
end

-- If nobody has beaten for a while, it was Redis that was away. Then time stands still until all can be back,
-- which includes noticing a connection that hangs.
local pulse = call('HMGET', P .. 'pulse', 'last', 'calm')
local calm = pulse[1] and now - pulse[1] > lease / 3 and now + math.max(lease, 5000) or tonumber(pulse[2] or 0)
call('HSET', P .. 'pulse', 'last', int(now), 'calm', int(calm))
call('PEXPIRE', P .. 'pulse', WEEK)
if now < calm or ARGV[5] ~= '1' then
  return {0, 0, 0}
end

local more, taken, cancelled = false, 0, 0

local function due(key)
  local ids = call('ZRANGEBYSCORE', P .. key, '-inf', int(now), 'LIMIT', 0, PART)
  more = more or #ids == PART
  return ids
end

local function fail_unattended(task)
  abort_for_lost_worker(task, 'no other worker took over')
end

-- A gateway leaves a silent worker's tasks alone for longer: with nobody to replace it, it may as well renew late.
for _, other in ipairs(due('leases')) do
  local overdue = now - call('ZSCORE', P .. 'leases', other)
  if is_worker or overdue > patience or call('EXISTS', P .. 'owned:' .. other) == 0 then
    local count, unfinished = retire(other, is_worker and restart_or_fail or fail_unattended)
    taken, more = taken + count, more or unfinished
  end
end

for _, id in ipairs(due('waiting')) do
  local task = load_task(id)
  if task and task.attempt ~= '0' then
    fail_unattended(task)
  elseif task then
    abort(task, 'queue_timeout', 'No worker took this task in time. Check that a worker serves the upstream '
      .. task.upstream .. ' and has room.')
  end
  call('ZREM', P .. 'waiting', id)
end

for _, id in ipairs(due('unwatched')) do
  local task = load_task(id)
  call('ZREM', P .. 'unwatched', id)
  if task and call('HEXISTS', P .. 'routes', id) == 1 then
    mark_seen(task)
  elseif task then
    abort(task)
    cancelled = cancelled + 1
  end
end
return {more and 1 or 0, taken, cancelled}
