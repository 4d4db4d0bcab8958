-- Removes the updates that have been applied.
--
-- Input:   the id of the last
-- Result:  none
-- Only:    base
call('XTRIM', P .. 'updates', 'MINID', ARGV[1] .. '-1')
if call('XLEN', P .. 'updates') == 0 then
  call('DEL', P .. 'updates')
end
