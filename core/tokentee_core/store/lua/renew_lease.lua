-- Renews a process's lease.
--
-- Input:   member, the lease's length
-- Result:  {1 if a worker must announce itself, the names of the deadline sets that have something overdue}
local member, lease = ARGV[1], tonumber(ARGV[2])
run_even_if_full()
call('ZADD', P .. 'leases', int(now() + lease), member)
notice_for(member) -- An empty notice shows the process that its subscription is alive.

-- After an outage, deadlines wait until all processes can be back, which includes noticing a connection that hangs.
local pulse = call('HMGET', P .. 'pulse', 'last', 'calm')
local calm = redis_was_away(pulse[1], lease) and now() + math.max(lease, 5000) or tonumber(pulse[2] or 0)
call('HSET', P .. 'pulse', 'last', int(now()), 'calm', int(calm), 'offset', int(now() - clock_millis))
call('PEXPIRE', P .. 'pulse', WEEK)

local due = {}
for _, deadlines in ipairs({'leases', 'waiting', 'unwatched', 'publishers'}) do
  if now() >= calm and call('ZCOUNT', P .. deadlines, '-inf', int(now())) > 0 then
    table.insert(due, deadlines)
  end
end
local is_announced = call('HEXISTS', P .. 'workers', member) == 1 and call('EXISTS', P .. 'announced') == 1
return {is_announced and 0 or 1, due}
