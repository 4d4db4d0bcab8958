-- Deadlines are sorted sets, which every process sweeps. The hash `pulse` says whether sweeping is allowed: `last` is
-- when any lease was last renewed, and no deadline counts before `calm`.

-- If no lease has been renewed for a third of its length, it was Redis that was away, and not the processes.
local function redis_was_away(lease)
  return since_last_renewal() > lease / 3
end

-- Returns some members of a set of deadlines whose time has come, and whether there may be more.
local function overdue(deadlines, lease)
  if redis_was_away(lease) or now() < tonumber(call('HGET', P .. 'pulse', 'calm') or 0) then
    return {}, false
  end
  local members = call('ZRANGEBYSCORE', P .. deadlines, '-inf', int(now()), 'LIMIT', 0, ENDINGS)
  return members, #members == ENDINGS
end

-- Takes the overdue tasks out of a set of deadlines, and passes each to `judge`, which returns whether it has ended it.
-- Returns {how many it ended, 1 if more are left}.
local function sweep_tasks(deadlines, lease, judge)
  local ids, more = overdue(deadlines, lease)
  local ended = 0
  for _, id in ipairs(ids) do
    call('ZREM', P .. deadlines, id)
    ended = ended + (with_task(id, judge) and 1 or 0)
  end
  return {ended, more and 1 or 0}
end

-- Cleans up after a process, a bounded part at a time, and passes each of its tasks to `rescue`.
-- Returns how many tasks that were, and whether more is left.
local function remove_member(member, rescue)
  local tasks, room = call('HRANDFIELD', P .. 'owned:' .. member, ENDINGS), PAGE
  call('ZREM', P .. 'load', member)
  for _, id in ipairs(tasks) do
    with_task(id, function(task)
      return task.worker == member and rescue(task)
    end)
    call('HDEL', P .. 'owned:' .. member, id)
  end
  -- A large topic keeps the gateway on the routes past its first page, which costs only notices that nobody gets.
  for _, topic in ipairs(call('SRANDMEMBER', P .. 'watching:' .. member, PAGE)) do
    if room > 0 then
      local ok, _, count = pcall(change_watch, 'SREM', member, topic, '')
      room = room - math.max(1, ok and count or 0)
    end
  end
  -- The count of its notices starts again, which tells a process that was only frozen to resync.
  notices[member] = nil
  call('HDEL', P .. 'notices', member)
  if call('EXISTS', P .. 'owned:' .. member, P .. 'watching:' .. member) > 0 then
    return #tasks, true
  end
  call('ZREM', P .. 'leases', member)
  call('HDEL', P .. 'batches', member)
  call('HDEL', P .. 'workers', member)
  stop_serving(member)
  return #tasks, false
end
