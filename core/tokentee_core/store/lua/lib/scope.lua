-- The sorted sets that hold a scope's tasks. `upstream` and `status` narrow them, if given. Queued tasks come first.
local function index_keys_in(scope, upstream, status)
  local keys, upstreams = {}, upstream and {upstream} or call('SMEMBERS', P .. 'indexed')
  for _, each_status in ipairs(status and {status} or {'queued', 'running', 'completed', 'failed', 'cancelled'}) do
    for _, each_upstream in ipairs(upstreams) do
      table.insert(keys, index_key(scope, each_upstream, each_status))
    end
  end
  return keys
end
