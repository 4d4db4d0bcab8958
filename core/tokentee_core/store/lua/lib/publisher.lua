-- A published task has no worker. Its hash has `silence`, for which its publisher may be quiet, and `heard`, when it
-- last was not. `batch` is the last one stored, and `failure` the error with which we have failed the task.
local function state_of(key, outcome)
  local state = call('HMGET', key, 'status', 'batch', 'failure')
  return {outcome, state[1] or '', tonumber(state[2] or 0), state[3]}
end

-- The caller's `channel` is "" if it may use all of its tenant's.
local function refusal_of_publisher(tenant, channel, its_tenant, its_channel, silence)
  if its_tenant ~= tenant or channel ~= '' and channel ~= its_channel then
    return {'missing', '', 0, false}
  end
  return not silence and {'not_published', '', 0, false}
end

local function fail_published(task, code, message)
  call('HSET', task.key, 'failure', failure(code, message))
  fail(task, code, message)
end
