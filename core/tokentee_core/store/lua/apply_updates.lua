-- Applies the updates that one partition has for this one. It skips those that another process has brought already.
--
-- Input:   the partition that they come from, usage_retention, then for each update: its id, what it says as JSON
-- Result:  none
-- Needs:   quota line
local source, retention = ARGV[1], ARGV[2]
run_even_if_full()

local function add_usage(key, upstream, usage)
  call('HINCRBY', key, upstream .. ':requests', 1)
  for _, name in ipairs({'inputTokens', 'outputTokens', 'totalTokens'}) do
    call('HINCRBY', key, upstream .. ':' .. name, int(math.max(0, usage[name] or 0)))
  end
  if usage.cost then
    call('HINCRBYFLOAT', key, upstream .. ':cost', tostring(usage.cost))
  end
end

-- A channel's usage cannot be read back, so it is kept only for the day's budget.
local function bill(task_id, accounts, reserved, day, upstream, usage, user)
  for _, account in ipairs(reserved and accounts or {}) do
    release_reservation(account, task_id .. ':' .. reserved)
  end
  usage = cjson.decode(usage)
  local tokens = int(math.max(0, usage.totalTokens or 0))
  if user then
    local spenders = spenders_key(string.sub(accounts[1], 2), day)
    call('ZINCRBY', spenders, tokens, user)
    keep_at_least(spenders, retention)
  end
  for _, account in ipairs(accounts) do
    local key, is_channel = usage_key(account, day), string.sub(account, 1, 1) == 'C'
    call('HINCRBY', key, 'tokens', tokens)
    keep_at_least(key, is_channel and DAY or retention)
    if not is_channel then
      add_usage(key, upstream, usage)
    end
  end
end

local function set_position(task_id, position)
  with_task(task_id, function(task)
    if task.position and task.position ~= int(position) then
      call('HSET', task.key, 'position', int(position))
      say_waiting(task, 'queue', position)
    end
  end)
end

local APPLY = {bill = bill, join = join_line, leave = leave_line, position = set_position}
local applied = tonumber(call('HGET', P .. 'applied', source) or 0)
for i = 3, #ARGV, 2 do
  if tonumber(ARGV[i]) > applied then
    local update = cjson.decode(ARGV[i + 1])
    applied = tonumber(ARGV[i])
    try(update[2], APPLY[update[1]], unpack(update, 2))
  end
end
call('HSET', P .. 'applied', source, int(applied))
call('PEXPIRE', P .. 'applied', WEEK)
