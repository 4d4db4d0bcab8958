-- Lists the users who used most tokens on one day.
--
-- Input:   tenant, how many days ago, how many users
-- Result:  {user, their tokens, ...}
-- Only:    quota
return call('ZREVRANGE', spenders_key(ARGV[1], today - ARGV[2]), 0, ARGV[3] - 1, 'WITHSCORES')
