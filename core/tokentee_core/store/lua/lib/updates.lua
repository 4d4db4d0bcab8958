-- A script can change only its own partition. What it has for another is an update in the stream `updates`, which any
-- process forwards to apply_updates.lua, in order and once. An update for the same partition takes the same way.
local has_urgent_updates = false -- If so, the caller forwards them at once. Others wait for the next renewal of a lease.

-- A tenant's quotas and usage, and an upstream's line, are kept in one partition: the home of that name.
local function home_of(name)
  return redis.sha1hex(name)
end

-- `to` is a home or a taskId.
local function send_update(to, kind, ...)
  call('XADD', P .. 'updates', next_id(), 'to', to, 'what', cjson.encode({kind, ...}))
  call('PEXPIRE', P .. 'updates', WEEK)
  has_urgent_updates = has_urgent_updates or kind ~= 'bill'
end
