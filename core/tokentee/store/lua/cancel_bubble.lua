-- ARGV: bubble, for how long later steps are born cancelled, then pairs of an account and its most early cancels.
-- Returns {how many tasks it stopped, the bubble's taskIds}, or nil past a limit.
local bubble, memory = ARGV[1], ARGV[2]
local ids = call('HVALS', P .. 'steps:' .. bubble)
run_even_if_full()

-- Only a cancel that names no task counts against the limits, so stopping a real answer always works.
if #ids == 0 and call('EXISTS', P .. 'stopped:' .. bubble) == 0 then
  for i = 3, #ARGV, 2 do
    call('ZREMRANGEBYSCORE', P .. 'early:' .. ARGV[i], '-inf', int(now))
    if call('ZCARD', P .. 'early:' .. ARGV[i]) >= tonumber(ARGV[i + 1]) then
      return nil
    end
  end
  for i = 3, #ARGV, 2 do
    call('ZADD', P .. 'early:' .. ARGV[i], int(now + memory), bubble)
    call('PEXPIRE', P .. 'early:' .. ARGV[i], memory)
  end
end
call('SET', P .. 'stopped:' .. bubble, '1', 'PX', memory)

local unfinished = unfinished_of(bubble)
for _, id in ipairs(unfinished) do
  abort(load_task(id))
end
return {#unfinished, ids}
