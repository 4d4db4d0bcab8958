-- Gives a worker permits to call an upstream that has `concurrency`: first those that it asks for, for fallbacks, and
-- then one with each ticket from the line. A worker says each time how many it holds, so a lost reply leaks none.
--
-- Input:   worker, upstream, its concurrency, the permits that the worker holds, how many more it asks for,
--          how many tickets it wants
-- Result:  {how many of those that it asks for it gets, {ticket...}}
-- Needs:   line
local worker, upstream = ARGV[1], ARGV[2]
local concurrency, held, asked, wanted = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local LENT_FOR, TELL_EVERY, TOLD_AT_ONCE = 3000, 250, 100
local permits, lent, turns = P .. 'permits:' .. upstream, P .. 'lent:' .. upstream, P .. 'lineTurns:' .. upstream
run_even_if_full()
ensure_lease(worker)

local function ticket_from_line()
  local tenant = call('ZRANGE', turns, 0, 0)[1]
  if tenant then
    local line, rounds = line_keys(upstream, tenant)
    local ticket, round = unpack(call('ZPOPMIN', line))
    call('ZADD', rounds, 'GT', round or 0, '')
    remove_all(rounds, call('ZRANGEBYSCORE', rounds, '-inf', '(' .. (round or 0), 'LIMIT', 0, 10))
    call('ZADD', turns, next_id(), tenant)
    after_change_of_line(upstream, tenant)
    return ticket
  end
end

-- A ticket stays lent until its task has been claimed. If its worker dies first, another gets it.
local function lend_tickets(most)
  local tickets = {}
  while #tickets < most do
    local ticket = call('ZRANGEBYSCORE', lent, '-inf', int(now()), 'LIMIT', 0, 1)[1] or ticket_from_line()
    if not ticket then
      break
    end
    call('ZADD', lent, int(now() + LENT_FOR), ticket)
    table.insert(tickets, ticket)
  end
  return tickets
end

local function tell_positions()
  local tenants = tenants_in_line(upstream)
  for _, each in ipairs(tenants) do
    local first = call('ZRANGE', (line_keys(upstream, each[1])), 0, math.ceil(TOLD_AT_ONCE / #tenants) - 1)
    for rank, ticket in ipairs(first) do
      tell_position(ticket, position_of(tenants, each[1], rank - 1))
    end
  end
end

local held_by_others, asked_by_others, askers = count_permits(upstream, worker)
local free = math.max(0, concurrency - held - held_by_others)
local granted = math.min(asked, free)
local tickets = lend_tickets(math.min(wanted, free - granted - asked_by_others))
held, asked, free = held + granted + #tickets, asked - granted, free - granted - #tickets
if held + asked > 0 then
  call('HSET', permits, worker, int(held) .. ' ' .. int(asked))
  call('PEXPIRE', permits, WEEK)
else
  call('HDEL', permits, worker)
end

for _, asker in ipairs(free > 0 and askers or {}) do
  notify(asker, 'line')
end
local idlest = free > asked_by_others and call('EXISTS', turns) == 1 and idlest_worker(upstream)
if idlest and (idlest ~= worker or #tickets > 0) then
  notify(idlest, 'line')
elseif call('EXISTS', P .. 'lineTold:' .. upstream) == 0 and call('DEL', P .. 'lineMoved:' .. upstream) == 1 then
  call('SET', P .. 'lineTold:' .. upstream, '1', 'PX', TELL_EVERY)
  tell_positions()
end
return {granted, tickets}
