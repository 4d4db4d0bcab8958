-- Records a worker and its upstreams. It is run again each hour, since what it writes expires.
--
-- Input:   worker, its profile as JSON
-- Result:  the upstreams whose name leads elsewhere on a live worker. If there are any, it is not recorded.
local worker, profile = ARGV[1], ARGV[2]
local offers = cjson.decode(profile).offers
local SETTLES_WITHIN, STAYS_CONTESTED = 2000, 3000
run_even_if_full()
ensure_lease(worker)

-- It is empty where the operator allows URLs to differ, and missing for a worker of 0.1.0.
local function fingerprint_of(announcement)
  local fingerprint = cjson.decode(announcement).fingerprint
  return fingerprint ~= '' and fingerprint
end

local contested = {}
for _, member in ipairs(call('ZRANGEBYSCORE', P .. 'leases', int(now()), '+inf')) do
  local stored = member ~= worker and call('HGET', P .. 'workers', member)
  for name, announcement in pairs(stored and cjson.decode(stored).offers or {}) do
    local ours, theirs = offers[name] and fingerprint_of(offers[name]), fingerprint_of(announcement)
    if ours and theirs and ours ~= theirs and call('SISMEMBER', P .. 'serves:' .. member, name) == 1 then
      call('SET', P .. 'contested:' .. name, '1', 'PX', STAYS_CONTESTED)
      table.insert(contested, name)
    end
  end
end
if #contested > 0 then
  return contested
end

-- After Redis was emptied, the other workers announce their upstreams within moments.
if call('EXISTS', P .. 'upstreams') == 0 then
  call('SET', P .. 'settling', '1', 'PX', SETTLES_WITHIN)
end
call('HSET', P .. 'workers', worker, profile)
for name, announcement in pairs(offers) do
  call('SADD', P .. 'serves:' .. worker, name)
  call('HSET', P .. 'upstreams', name, announcement)
end
for _, stored in ipairs(call('HVALS', P .. 'workers')) do
  local other = cjson.decode(stored)
  for name in pairs(other.offers) do
    call('SET', P .. 'offered:' .. name, '1', 'PX', WEEK)
  end
  for _, tenant in ipairs(other.webhooks) do
    call('SET', P .. 'hooked:' .. tenant, '1', 'PX', DAY)
  end
end
call('SET', P .. 'hooksKnown', '1', 'PX', DAY)
-- An upstream outlives its workers by a week, since they may be scaled to zero.
for _, name in ipairs(call('HKEYS', P .. 'upstreams')) do
  if call('EXISTS', P .. 'offered:' .. name) == 0 then
    call('HDEL', P .. 'upstreams', name)
  end
end
call('PEXPIRE', P .. 'upstreams', WEEK)
call('SET', P .. 'announced', '1', 'PX', 3600000)
return {}
