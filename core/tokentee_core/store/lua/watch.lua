-- Starts or stops sending a gateway the notices of a topic, for a page of its tasks.
--
-- Input:   gateway, topic, "1" to start, a cursor
-- Result:  the next cursor
-- Needs:   topic
local gateway, topic, starts, cursor = unpack(ARGV, 1, 4)
run_even_if_full()
if starts == '1' then
  ensure_lease(gateway)
end
return (change_watch(starts == '1' and 'SADD' or 'SREM', gateway, topic, cursor))
