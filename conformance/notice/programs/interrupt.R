# Saves when it is interrupted. R has no way to catch TERM.
directory <- commandArgs(trailingOnly = TRUE)[1]
tryCatch({
  file.create(file.path(directory, "mark.ready.0"))
  Sys.sleep(1000)
}, interrupt = function(condition) {
  Sys.sleep(0.3)
  file.create(file.path(directory, "mark.saved.0"))
  quit(status = 130)
})
