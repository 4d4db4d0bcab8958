-- Counts submits against quotas whose home is not the task's partition, or takes that back. Both are safe to repeat.
--
-- Input:   "1" to take them back, then for each submit: taskId, the fields of Charge in records.py as JSON
-- Result:  for each, the refusal or nil
-- Only:    quota
run_even_if_full()

local function take_back(task_id, asked)
  for _, quota in ipairs(asked.quotas) do
    call('ZREM', P .. 'rate:' .. quota.account, task_id)
    release_reservation(quota.account, task_id .. ':' .. int(asked.tokens))
  end
end

local function admit(task_id, asked)
  local first = asked.quotas[1]
  local is_repeat = first.requests and call('ZSCORE', P .. 'rate:' .. first.account, task_id)
    or not first.requests and call('ZSCORE', P .. 'reserved:' .. first.account, task_id .. ':' .. int(asked.tokens))
  return not is_repeat and (refusal_by_quotas(asked) or use_quotas(task_id, asked))
end

local refusals = {}
for i = 2, #ARGV, 2 do
  table.insert(refusals, (ARGV[1] == '1' and take_back or admit)(ARGV[i], cjson.decode(ARGV[i + 1])) or false)
end
return refusals
