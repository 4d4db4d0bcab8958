-- Event ids follow Redis's clock, in microseconds. Deadlines and durations are in milliseconds.
local function read_clock()
  local time = redis.pcall('TIME')
  if time[1] then
    return time[1] * 1000000 + time[2]
  end
  -- Some managed services refuse TIME in scripts. A key's time of expiry tells the time too, to the millisecond.
  run_even_if_full()
  call('SET', KEYS[2], '', 'PX', DAY)
  local millis = call('PEXPIRETIME', KEYS[2]) - DAY
  call('DEL', KEYS[2])
  return millis * 1000
end

local micros = read_clock()
local clock_millis = math.floor(micros / 1000)
local LONGEST_COUNTED_PAUSE = 2000
local steady_millis, pause, last_event_id

-- The time of deadlines. It never goes back, and stands still while no process renews its lease, since nothing runs
-- then. renew_lease.lua stores its difference from Redis's clock.
local function now()
  if not steady_millis then
    local pulse = call('HMGET', P .. 'pulse', 'last', 'offset')
    local last = tonumber(pulse[1] or clock_millis)
    pause = math.max(0, clock_millis + tonumber(pulse[2] or 0) - last)
    steady_millis = last + math.min(pause, LONGEST_COUNTED_PAUSE)
  end
  return steady_millis
end

local function since_last_renewal()
  now()
  return pause
end

-- Ids rise across the partition. Time goes on after a failover, so lost ids are not reused.
local function next_id()
  last_event_id = (last_event_id or math.max(micros, tonumber(call('GET', P .. 'clock') or 0))) + 1
  return format('%d', last_event_id)
end
