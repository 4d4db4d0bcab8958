-- Finds the pass-through task that a provider's own stop call names.
--
-- Input:   tenant, upstream, the call's path
-- Result:  the taskId, or nil
-- Only:    base
return call('GET', P .. 'stopPath:' .. table.concat(ARGV, ':'))
