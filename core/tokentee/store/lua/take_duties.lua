-- ARGV: how many, for how long they are hidden from other workers, then the lanes that this worker serves.
-- Returns {lane, id, payload, which try this is}...
local most, hidden, taken = tonumber(ARGV[1]), tonumber(ARGV[2]), {}
run_even_if_full()
for i = 3, #ARGV do
  local lane = ARGV[i]
  for _, id in ipairs(call('ZRANGEBYSCORE', P .. 'duties:' .. lane, '-inf', int(now), 'LIMIT', 0, most)) do
    local payload = call('HGET', P .. 'duty:' .. id, 'payload')
    if payload then
      schedule_duty(lane, id, hidden)
      table.insert(taken, {lane, id, payload, call('HINCRBY', P .. 'duty:' .. id, 'tries', 1)})
    else
      settle_duty(lane, id)
    end
  end
end
return taken
