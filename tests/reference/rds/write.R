# Writes this folder's files (R 4.5.3, UTF-8 locale): Rscript write.R
set.seed(1)
n <- 12
ids <- sprintf("%03d", 1:n)
samples <- data.frame(
  id = ids,
  x = factor(rep(c("never", "ever"), 6), levels = c("never", "ever")),
  y = round(rnorm(n), 3),
  age = c(NA, sample(20:80, n - 1)),
  site = c(rep(c("K\u00f6ln", "K\u00f6ln", "Lund", "Lund"), 3)[-n], NA),
  treated = c(NA, rep(c(TRUE, FALSE, FALSE), 4)[-1]),
  visit = as.Date("2020-01-01") + 1:n
)
counts <- matrix(rpois(3 * n, 50), 3, dimnames = list(c("a-3", "G&S", "\u00e9"), rev(ids)))
counts[2, 5] <- NA
levels <- t(counts) / 8
saveRDS(samples, "samples.rds")
saveRDS(counts, "counts.rds", compress = "xz")
saveRDS(levels, "levels.rds", compress = "bzip2")
saveRDS(`rownames<-`(levels[ids, ], NULL), "no_ids.rds", compress = FALSE)
saveRDS(samples[-1], "samples_no_ids.rds")
write.csv(samples, "samples.csv", row.names = FALSE, fileEncoding = "UTF-8")
write.csv(counts, "counts.csv", fileEncoding = "UTF-8")
