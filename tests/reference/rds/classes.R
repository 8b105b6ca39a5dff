# Writes the files with R's special classes (R 4.5, haven, bit64, data.table): Rscript classes.R
library(haven)
library(bit64)
set.seed(2)
n <- 40
plain <- data.frame(
  id = 1e15 + 1:n,
  smoking = rep(1:4, 10),
  y = round(rnorm(n), 3),
  age = c(NA, NA, NA, sample(20:80, n - 3)),
  bmi = round(rnorm(n, 25, 3), 1),
  reads = c(NA, round(runif(n - 1, 3e9, 9e9))),
  a1 = round(rnorm(n), 3), b = round(rnorm(n), 3), a2 = round(rnorm(n), 3)
)
options(scipen = 99)
write.csv(plain, "classes.csv", row.names = FALSE)

levels <- c(never = 1, former = 2, light = 3, heavy = 4)
people <- tibble::tibble(
  id = as.integer64(plain$id),
  smoking = labelled(plain$smoking + 0, levels),
  y = plain$y,
  age = labelled_spss(replace(plain$age + 0, 1:3, c(85, 17, 18)), na_values = 85, na_range = c(17, 18)),
  bmi = scale(plain$bmi, center = 25, scale = FALSE),
  visits = as.list(1:n),
  day = as.Date("2020-02-01") + 1:n
)
assay <- data.table::data.table(
  id = as.integer64(plain$id), reads = as.integer64(plain$reads), A = plain$a1, B = plain$b, A = plain$a2
)[n:1]
saveRDS(people, "labelled.rds")
saveRDS(assay, "assay.rds")
save(people, assay, n, file = "both.RData")
save(people, n, file = "one.rda", version = 2)
people$y <- structure(people$y, class = "packed")
saveRDS(people, "unknown_class.rds")

for_others <- transform(people[c("smoking", "age")], id = as.character(plain$id), y = plain$y, bmi = plain$bmi - 25)
write_sav(for_others, "labelled.sav")
for_others$age <- labelled(replace(plain$age + 0, 1:3, c(tagged_na("a"), 85, NA)), c("Don't know" = 85))
write_dta(for_others, "labelled.dta")
