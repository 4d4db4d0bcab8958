-- Renews a process's lease.
--
-- Input:   member, the lease's length, "1" if its own connections have been steady
-- Result:  {1 if a worker must announce itself, the names of the deadline sets that have something overdue,
--          1 if some lease is about to run out}
-- Needs:   topic sweep
local member, lease, is_steady = ARGV[1], tonumber(ARGV[2]), ARGV[3] == '1'
local RECONNECTS_WITHIN, LOOK_EVERY, SOON = 1600, 100, 600
run_even_if_full()
call('ZADD', P .. 'leases', int(now() + lease), member)
notice_for(member) -- An empty notice shows the process that its subscription is alive.

-- After an outage, deadlines wait until all processes can be back, which includes noticing a connection that hangs.
local pulse = call('HMGET', P .. 'pulse', 'calm', 'looked')
local calm = redis_was_away(lease) and now() + math.max(lease, 5000) or tonumber(pulse[1] or 0)
call('HSET', P .. 'pulse', 'last', int(now()), 'calm', int(calm), 'offset', int(now() - clock_millis))
call('PEXPIRE', P .. 'pulse', WEEK)

-- A killed worker's subscription closes at once, and a frozen one's stays. One that was only cut off renews in time.
local function shorten_leases_of_the_disconnected()
  local workers, channels = call('HKEYS', P .. 'workers'), {}
  for i, worker in ipairs(workers) do
    channels[i] = P .. worker
  end
  -- A managed service may refuse this, or count on another server. The caller's own count shows whether it works.
  local counts = redis.pcall('PUBSUB', 'SHARDNUMSUB', P .. member, unpack(channels))
  for i, worker in ipairs((counts[2] or 0) > 0 and workers or {}) do
    if counts[2 * i + 2] == 0 then
      call('ZADD', P .. 'leases', 'XX', 'LT', int(now() + RECONNECTS_WITHIN), worker)
    end
  end
end

if is_steady and now() >= math.max(calm, (pulse[2] or 0) + LOOK_EVERY) then
  call('HSET', P .. 'pulse', 'looked', int(now()))
  shorten_leases_of_the_disconnected()
end

has_urgent_updates = call('EXISTS', P .. 'updates') == 1

local due = {}
for _, deadlines in ipairs({'leases', 'waiting', 'unwatched', 'publishers'}) do
  if now() >= calm and call('ZCOUNT', P .. deadlines, '-inf', int(now())) > 0 then
    table.insert(due, deadlines)
  end
end
local is_announced = call('HEXISTS', P .. 'workers', member) == 1 and call('EXISTS', P .. 'announced') == 1
return {is_announced and 0 or 1, due, math.min(call('ZCOUNT', P .. 'leases', int(now() + 1), int(now() + SOON)), 1)}
