-- Every script is lib/*.lua, then its own file as the body of a function, then commit().
--
-- KEYS are two keys of the partition that never exist. They route the call in a Cluster, and make a slot that is
-- being migrated refuse the whole script with TRYAGAIN rather than fail halfway through it.
local call, format = redis.call, string.format
local P = string.sub(KEYS[1], 1, -2)
local time = call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)
local WEEK = 604800000
local clock
local notices = {}

local function int(number)
  return format('%d', number)
end

-- Redis lets a script finish once it has written anything. So at maxmemory, scripts that start with this still run:
-- answers end, cancels work and memory comes free. On a replica it fails at once.
local function run_even_if_full()
  call('DEL', KEYS[1])
end

-- Ids are microseconds, and rise across the partition. Time goes on after a failover, so lost ids are not reused.
local function next_id()
  clock = (clock or math.max(micros, tonumber(call('GET', P .. 'clock') or 0))) + 1
  return format('%d', clock)
end

local function notices_for(member)
  local list = notices[member]
  if not list then
    list = {''}
    notices[member] = list
  end
  return list
end

local function tell(member, word)
  table.insert(notices_for(member), word)
end

-- One message for each process. Its number lets the process see that it missed one.
local function commit()
  if clock then
    call('SET', P .. 'clock', int(clock), 'PX', WEEK)
  end
  for member, list in pairs(notices) do
    list[1] = call('HINCRBY', P .. 'notices', member, '1')
    call('SPUBLISH', P .. member, table.concat(list, '\t'))
  end
end

-- Whatever a process leaves in Redis must be found by a sweep, also if it dies before its first beat.
local function enrol(member)
  call('ZADD', P .. 'leases', 'NX', int(now + 10000), member)
end

local function load_task(id)
  local fields = call('HGETALL', P .. 'task:' .. id)
  if #fields == 0 then
    return nil
  end
  local task = {id = id, key = P .. 'task:' .. id}
  for i = 1, #fields, 2 do
    task[fields[i]] = fields[i + 1]
  end
  return task
end

-- A topic is a taskId, or a digest that starts with C for a channel or B for a bubble.
local function unfinished_of(topic)
  local kind = string.sub(topic, 1, 1)
  if kind == 'C' then
    return call('ZRANGE', P .. 'open:' .. topic, 0, -1)
  end
  local unfinished = {}
  for _, id in ipairs(kind == 'B' and call('HVALS', P .. 'steps:' .. topic) or {topic}) do
    local state = call('HMGET', P .. 'task:' .. id, 'created', 'ended')
    if state[1] and not state[2] then
      table.insert(unfinished, id)
    end
  end
  return unfinished
end
