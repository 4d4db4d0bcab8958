-- Looks at a tenant's newest tasks before a time, in the smallest index that holds all that match.
--
-- Input:   tenant, the fields of Filter in codec/searching.py as JSON, the id to stay below, how many tasks to look at
-- Result:  {{taskId, when it was created}... of those that match, the id of the last that it looked at or 0 at the end}
-- Needs:   scope
local tenant, wanted, before, count = ARGV[1], cjson.decode(ARGV[2]), ARGV[3], tonumber(ARGV[4])
wanted.tenant, wanted.name, wanted.msgId = tenant, wanted.msgId and name_scope(tenant, wanted.msgId), nil

local keys, size = {}, math.huge
local function consider(other_keys)
  local other_size = 0
  for _, key in ipairs(other_keys) do
    other_size = other_size + call('ZCARD', key)
  end
  if other_size < size then
    keys, size = other_keys, other_size
  end
end
for _, scope in pairs({'T' .. tenant, wanted.user, wanted.name}) do
  consider(index_keys_in(scope, wanted.upstream, wanted.status))
end
if wanted.channel then
  consider({P .. 'all:' .. wanted.channel})
end

local entries, last = {}, '0'
for _, key in ipairs(keys) do
  local found = call('ZREVRANGEBYSCORE', key, '(' .. before, last, 'WITHSCORES', 'LIMIT', 0, count)
  for i = 1, #found, 2 do
    table.insert(entries, {id = found[i], created = tonumber(found[i + 1]), key = key})
  end
  if #found > 0 and #entries >= count then
    table.sort(entries, function(one, other)
      return one.created > other.created
    end)
    entries = {unpack(entries, 1, count)}
    last = int(entries[count].created)
  end
end

local function matches(task)
  for field, value in pairs(wanted) do
    if task[field] ~= value then
      return false
    end
  end
  return true
end

local rows = {}
for _, entry in ipairs(entries) do
  local is_match = with_task(entry.id, matches)
  if is_match then
    table.insert(rows, {entry.id, int(entry.created)})
  elseif is_match == nil then -- It has expired.
    call('ZREM', entry.key, entry.id)
  end
end
return {rows, last}
