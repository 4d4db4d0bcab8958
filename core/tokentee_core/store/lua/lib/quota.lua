-- Rate limits, token budgets and usage, in the tenant's home. An account is the tenant, a user or a token's channel.
--
-- `rate:` has the tasks of the last minute. `reserved:` has "taskId:tokens" for each unfinished task, by when that
-- expires, and under the empty name the sum, as a negative score. `usage:` is a hash for each day.
local MINUTE, RESERVED_FOR = 60000, 3600000
local today = math.floor(clock_millis / DAY)

local function usage_key(account, day)
  return P .. 'usage:' .. account .. ':' .. int(day)
end

-- It ranks a day's users by their tokens. It is the only key outside their tasks that has their names.
local function spenders_key(tenant, day)
  return P .. 'spenders:' .. tenant .. ':' .. int(day)
end

local function release_reservation(account, reservation)
  local reserved = P .. 'reserved:' .. account
  if call('ZREM', reserved, reservation) == 1 then
    call('ZINCRBY', reserved, string.match(reservation, '%d+$'), '')
    if call('ZCARD', reserved) == 1 then
      call('DEL', reserved)
    end
  end
end

local function reserved_tokens(account)
  local reserved = P .. 'reserved:' .. account
  for _, reservation in ipairs(call('ZRANGEBYSCORE', reserved, '(0', int(now()), 'LIMIT', 0, 10)) do
    release_reservation(account, reservation)
  end
  return -(call('ZSCORE', reserved, '') or 0)
end

-- These two return an outcome and the time until it is worth trying again, or nil if there is room.
local function refusal_by_rate(account, most)
  local rate = P .. 'rate:' .. account
  local oldest = call('ZRANGE', rate, int(-most), int(-most), 'WITHSCORES')[2]
  local wait = most == 0 and MINUTE or oldest and oldest + MINUTE - now()
  return wait and wait > 0 and 'rate_limited' or nil, wait
end

local function refusal_by_budget(account, most)
  local left = most - (call('HGET', usage_key(account, today), 'tokens') or 0)
  if left <= 0 then
    return 'budget_spent', (today + 1) * DAY - clock_millis
  end
  return reserved_tokens(account) >= left and 'budget_reserved' or nil, 1000
end

-- `asked` has the fields of Charge in records.py. Returns those of Refusal, with the longest wait, or nil.
local function refusal_by_quotas(asked)
  local refusal
  local function consider(quota, outcome, wait)
    if outcome and not (refusal and refusal[3] >= wait) then
      refusal = {outcome, quota.whose, wait}
    end
  end
  for _, quota in ipairs(asked.quotas) do
    if quota.requests then
      consider(quota, refusal_by_rate(quota.account, quota.requests))
    end
    if quota.tokens then
      consider(quota, refusal_by_budget(quota.account, quota.tokens))
    end
  end
  return refusal
end

local function use_quotas(task_id, asked)
  for _, quota in ipairs(asked.quotas) do
    local rate, reserved = P .. 'rate:' .. quota.account, P .. 'reserved:' .. quota.account
    if quota.requests then
      remove_all(rate, call('ZRANGEBYSCORE', rate, '-inf', int(now() - MINUTE), 'LIMIT', 0, 10))
      call('ZADD', rate, int(now()), task_id)
      call('PEXPIRE', rate, MINUTE)
    end
    if quota.tokens then
      call('ZADD', reserved, int(now() + RESERVED_FOR), task_id .. ':' .. int(asked.tokens))
      call('ZINCRBY', reserved, int(-asked.tokens), '')
      call('PEXPIRE', reserved, RESERVED_FOR)
    end
  end
end
