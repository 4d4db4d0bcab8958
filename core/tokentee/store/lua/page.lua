-- More of a transcript. ARGV: taskId, the last id that the reader's plan covers, first byte, last byte.
-- Returns nil if Redis no longer holds that id, since the bytes could then belong to another history.
local id, last = ARGV[1], ARGV[2]
if call('HGET', P .. 'task:' .. id, 'ended') ~= last and #call('XRANGE', P .. 'log:' .. id, last, last) == 0 then
  return nil
end
return call('GETRANGE', P .. 'text:' .. id, ARGV[3], ARGV[4])
