-- Reads a range of a task's transcript.
--
-- Input:   taskId, the id at which the reader's slice ends, first byte, last byte
-- Result:  the bytes, or nil if Redis no longer holds that id, since they could then belong to another history
local id, last = ARGV[1], ARGV[2]
if call('HGET', P .. 'task:' .. id, 'ended') ~= last and #call('XRANGE', P .. 'log:' .. id, last, last) == 0 then
  return nil
end
return range_of(text_key(id), tonumber(ARGV[3]), tonumber(ARGV[4]))
