-- The tasks of an upstream that has `concurrency` wait in one line, in the upstream's home. A ticket is a task's time of
-- creation and then its id. Tenants take turns by `lineTurns:`. Within a tenant, a ticket's score is its round, and
-- `rounds:` has each user's last, so that a user has one ticket in a round. The empty name has the present round.
local function line_keys(upstream, tenant)
  return P .. 'line:' .. upstream .. ':' .. tenant, P .. 'rounds:' .. upstream .. ':' .. tenant
end

-- Returns the permits that workers other than `except` hold, how many they ask for, and who asks.
local function count_permits(upstream, except)
  local permits = P .. 'permits:' .. upstream
  local fields, held, asked, askers = call('HGETALL', permits), 0, 0, {}
  for i = 1, #fields, 2 do
    if not call('ZSCORE', P .. 'leases', fields[i]) then
      call('HDEL', permits, fields[i])
    elseif fields[i] ~= except then
      local holds, asks = string.match(fields[i + 1], '(%d+) (%d+)')
      held, asked, askers[#askers + 1] = held + holds, asked + asks, asks ~= '0' and fields[i] or nil
    end
  end
  return held, asked, askers
end

-- Returns {tenant, the length of its line}..., in the order of their turns.
local function tenants_in_line(upstream)
  local tenants = call('ZRANGE', P .. 'lineTurns:' .. upstream, 0, -1)
  for i, tenant in ipairs(tenants) do
    tenants[i] = {tenant, call('ZCARD', (line_keys(upstream, tenant)))}
  end
  return tenants
end

-- `rank` counts a tenant's tickets from 0, and the result counts all tenants' from 1.
local function position_of(tenants, tenant, rank)
  local position, turns = 1, rank + 1
  for _, each in ipairs(tenants) do
    turns = each[1] == tenant and rank or turns
    position = position + math.min(each[2], turns)
  end
  return position
end

local function tell_position(ticket, position)
  local task_id = string.sub(ticket, -32)
  send_update(task_id, 'position', task_id, position)
end

local function after_change_of_line(upstream, tenant)
  local line, rounds = line_keys(upstream, tenant)
  call('SET', P .. 'lineMoved:' .. upstream, '1', 'PX', 60000)
  if call('EXISTS', line) == 0 then
    call('DEL', rounds)
    call('ZREM', P .. 'lineTurns:' .. upstream, tenant)
  end
end

-- A task that has had an attempt goes to the front.
local function join_line(upstream, ticket, tenant, user, is_first_attempt, concurrency)
  local line, rounds = line_keys(upstream, tenant)
  local round = 0
  if is_first_attempt then
    local last = call('ZMSCORE', rounds, '', user)
    round = math.max(tonumber(last[1] or 0), tonumber(last[2] or 0)) + 1
    call('ZADD', rounds, round, user)
  end
  call('ZADD', line, round, ticket)
  call('ZADD', P .. 'lineTurns:' .. upstream, 'NX', int(micros), tenant)
  after_change_of_line(upstream, tenant)
  local position = position_of(tenants_in_line(upstream), tenant, call('ZRANK', line, ticket))
  local free = concurrency - count_permits(upstream)
  if position > free then
    tell_position(ticket, position - math.max(free, 0))
  else
    wake_worker(upstream, 'line')
  end
end

-- Without `tenant` it is a ticket that has been lent, and whose task is not waiting.
local function leave_line(upstream, ticket, tenant, user)
  if call('ZREM', P .. 'lent:' .. upstream, ticket) == 0 and tenant then
    local line, rounds = line_keys(upstream, tenant)
    if call('ZREM', line, ticket) == 1 then
      call('ZADD', rounds, 'XX', 'INCR', -1, user)
      after_change_of_line(upstream, tenant)
    end
  end
end
