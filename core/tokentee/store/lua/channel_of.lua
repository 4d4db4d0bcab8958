-- ARGV: taskId. Returns the topic of the task's channel, or nil.
return call('HGET', P .. 'task:' .. ARGV[1], 'channel')
