-- Finds a task's channel.
--
-- Input:   taskId
-- Result:  the channel's topic, or nil
-- Only:    base
return call('HGET', P .. 'task:' .. ARGV[1], 'channel')
