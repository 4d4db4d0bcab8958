-- Tasks are indexed under their tenant, their user and their msgId. Each such scope has a sorted set for each upstream
-- and status, so that a search reads only what matches. `indexed` lists the upstreams.
local function index_key(scope, upstream, status)
  return P .. 'index:' .. scope .. ':' .. upstream .. ':' .. status
end

local function name_scope(tenant, msg_id)
  return 'N' .. redis.sha1hex(tenant .. '/' .. msg_id)
end

local function index_keys_of(task, status)
  local keys = {'T' .. task.tenant}
  keys[#keys + 1] = task.user
  keys[#keys + 1] = task.name
  for i, scope in ipairs(keys) do
    keys[i] = index_key(scope, task.upstream, status)
  end
  return keys
end

local function remove_from_index(task, status)
  for _, key in ipairs(index_keys_of(task, status)) do
    call('ZREM', key, task.id)
  end
end

-- Tasks expire without a script, so each one that ends clears away a few that have.
local function add_to_index(task)
  for _, key in ipairs(index_keys_of(task, task.status)) do
    call('ZADD', key, task.created, task.id)
    if task.ended then
      for _, id in ipairs(call('ZRANGEBYSCORE', key, '-inf', int(micros - task.keep * 1000), 'LIMIT', 0, 10)) do
        if call('EXISTS', P .. 'task:' .. id) == 0 then
          call('ZREM', key, id)
        end
      end
      keep_at_least(key, task.keep)
    end
  end
end

local function begin_indexing(task)
  task.name = name_scope(task.tenant, cjson.decode(task.about)[1])
  call('HSET', task.key, 'name', task.name)
  call('SADD', P .. 'indexed', task.upstream)
  keep_at_least(P .. 'indexed', task.keep + WEEK)
  add_to_index(task)
end

local function set_status(task, status)
  local before = task.status
  task.status = status
  call('HSET', task.key, 'status', status)
  try(task.id, remove_from_index, task, before)
  try(task.id, add_to_index, task)
end
