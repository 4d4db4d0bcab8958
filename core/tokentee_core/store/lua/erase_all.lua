-- Erases a page of a channel's or a user's tasks. The newest go first, so that none is given its turn meanwhile.
--
-- Input:   the channel's or the user's topic, the id up to which tasks were created or "" for now
-- Result:  the id to call again with, or nil at the end
-- Needs:   scope erasing
local topic, upto = ARGV[1], ARGV[2] == '' and next_id() or ARGV[2]
local is_channel, room = string.sub(topic, 1, 1) == 'C', ENDINGS
run_even_if_full()

for _, key in ipairs(is_channel and {P .. 'open:' .. topic, P .. 'all:' .. topic} or index_keys_in(topic)) do
  for _, id in ipairs(call('ZREVRANGEBYSCORE', key, upto, '-inf', 'LIMIT', 0, room)) do
    room = room - 1
    with_task(id, erase)
    call('ZREM', key, id)
  end
  if room == 0 then
    return upto
  end
end

local ids = call('SPOP', P .. 'lastWebhooks:' .. topic, PAGE)
for _, id in ipairs(ids) do
  local nameless = call('HGET', outbox_item_key(id), 'nameless')
  if nameless then
    call('HSET', outbox_item_key(id), 'payload', nameless)
  end
end
call('UNLINK', P .. 'erased:' .. topic)
return #ids == PAGE and upto
