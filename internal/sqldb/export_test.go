package sqldb

var HasLogResetBug = hasLogResetBug
