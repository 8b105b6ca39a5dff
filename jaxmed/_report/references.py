"""Every work that the report cites. A key is the citation as it stands in a sentence."""

from collections.abc import Iterable

JASA = "Journal of the American Statistical Association"
JRSS = "Journal of the Royal Statistical Society, Series"
REFERENCES = {
    "Bell and McCaffrey, 2002": "Bell RM, McCaffrey DF (2002). Bias reduction in standard errors"
    " for linear regression with multi-stage samples. Survey Methodology 28, 169-181.",
    "Belloni et al., 2014": "Belloni A, Chernozhukov V, Hansen C (2014). Inference on treatment"
    " effects after selection among high-dimensional controls. The Review of Economic Studies 81,"
    " 608-650.",
    "Benjamini and Bogomolov, 2014": "Benjamini Y, Bogomolov M (2014). Selective inference on"
    f" multiple families of hypotheses. {JRSS} B 76, 297-318.",
    "Benjamini and Hochberg, 1995": "Benjamini Y, Hochberg Y (1995). Controlling the false"
    f" discovery rate: a practical and powerful approach to multiple testing. {JRSS} B 57,"
    " 289-300.",
    "Benjamini and Yekutieli, 2001": "Benjamini Y, Yekutieli D (2001). The control of the false"
    " discovery rate in multiple testing under dependency. The Annals of Statistics 29, 1165-1188.",
    "Carvalho et al., 2010": "Carvalho CM, Polson NG, Scott JG (2010). The horseshoe estimator for"
    " sparse signals. Biometrika 97, 465-480.",
    "Chang et al., 2024": "Chang HC, Fang Y, Gorczyca MT, Batmanghelich K, Tseng GC (2024)."
    " High-dimensional causal mediation analysis by partial sum statistic and sample splitting"
    " strategy in imaging genetics application. medRxiv, doi:10.1101/2024.06.23.24309362.",
    "Chén et al., 2018": "Chén OY, Crainiceanu C, Ogburn EL, Caffo BS, Wager TD, Lindquist MA"
    " (2018). High-dimensional multivariate mediation with application to neuroimaging data."
    " Biostatistics 19, 121-136.",
    "Dai et al., 2022": "Dai JY, Stanford JL, LeBlanc M (2022). A multiple-testing procedure for"
    f" high-dimensional mediation hypotheses. {JASA} 117, 198-213.",
    "DerSimonian and Laird, 1986": "DerSimonian R, Laird N (1986). Meta-analysis in clinical"
    " trials. Controlled Clinical Trials 7, 177-188.",
    "Fieller, 1954": f"Fieller EC (1954). Some problems in interval estimation. {JRSS} B 16,"
    " 175-185.",
    "Firth, 1993": "Firth D (1993). Bias reduction of maximum likelihood estimates. Biometrika 80,"
    " 27-38.",
    "Guo et al., 2022": "Guo X, Li R, Liu J, Zeng M (2022). High-dimensional mediation analysis for"
    " selecting DNA methylation loci mediating childhood trauma and cortisol stress reactivity."
    f" {JASA} 117, 1110-1121.",
    "Hartung and Knapp, 2001": "Hartung J, Knapp G (2001). A refined method for the meta-analysis"
    " of controlled clinical trials with binary outcome. Statistics in Medicine 20, 3875-3889.",
    "Huang and Pan, 2016": "Huang YT, Pan WC (2016). Hypothesis test of mediation effect in causal"
    " mediation model with high-dimensional continuous mediators. Biometrics 72, 402-413.",
    "Imai et al., 2010": "Imai K, Keele L, Yamamoto T (2010). Identification, inference and"
    " sensitivity analysis for causal mediation effects. Statistical Science 25, 51-71.",
    "Lee et al., 2021": "Lee H, Cashin AG, Lamb SE, et al. (2021). A guideline for reporting"
    " mediation analyses of randomized trials and observational studies: the AGReMA statement."
    " JAMA 326, 1045-1056.",
    "Li et al., 1991": "Li KH, Meng XL, Raghunathan TE, Rubin DB (1991). Significance levels from"
    " repeated p-values with multiply-imputed data. Statistica Sinica 1, 65-92.",
    "Liu and Xie, 2020": "Liu Y, Xie J (2020). Cauchy combination test: a powerful test with"
    f" analytic p-value calculation under arbitrary dependency structures. {JASA} 115, 393-402.",
    "Liu et al., 2022": "Liu Z, Shen J, Barfield R, Schwartz J, Baccarelli AA, Lin X (2022)."
    " Large-scale hypothesis testing for causal mediation effects with applications in genome-wide"
    f" epigenetic studies. {JASA} 117, 67-81.",
    "Meinshausen et al., 2009": "Meinshausen N, Meier L, Bühlmann P (2009). p-Values for"
    f" high-dimensional regression. {JASA} 104, 1671-1681.",
    "Perera et al., 2022": "Perera C, Zhang H, Zheng Y, Hou L, Qu A, Zheng C, Xie K, Liu L (2022)."
    " HIMA2: high-dimensional mediation analysis and its application in epigenome-wide DNA"
    " methylation data. BMC Bioinformatics 23, 296.",
    "Rubin, 1987": "Rubin DB (1987). Multiple Imputation for Nonresponse in Surveys. Wiley, New"
    " York.",
    "Simes, 1986": "Simes RJ (1986). An improved Bonferroni procedure for multiple tests of"
    " significance. Biometrika 73, 751-754.",
    "Sobel, 1982": "Sobel ME (1982). Asymptotic confidence intervals for indirect effects in"
    " structural equation models. Sociological Methodology 13, 290-312.",
    "Song et al., 2020": "Song Y, Zhou X, Zhang M, et al. (2020). Bayesian shrinkage estimation of"
    " high dimensional causal mediation effects in omics studies. Biometrics 76, 700-710.",
    "Song et al., 2021": "Song Y, Zhou X, Kang J, et al. (2021). Bayesian sparse mediation analysis"
    f" with targeted penalization of natural indirect effects. {JRSS} C 70, 1391-1412.",
    "VanderWeele, 2014": "VanderWeele TJ (2014). A unification of mediation and interaction: a"
    " 4-way decomposition. Epidemiology 25, 749-761.",
    "VanderWeele and Ding, 2017": "VanderWeele TJ, Ding P (2017). Sensitivity analysis in"
    " observational research: introducing the E-value. Annals of Internal Medicine 167, 268-274.",
    "VanderWeele and Vansteelandt, 2014": "VanderWeele T, Vansteelandt S (2014). Mediation analysis"
    " with multiple mediators. Epidemiologic Methods 2, 95-115.",
    "Vehtari et al., 2021": "Vehtari A, Gelman A, Simpson D, Carpenter B, Bürkner PC (2021)."
    " Rank-normalization, folding, and localization: an improved R-hat for assessing convergence"
    " of MCMC. Bayesian Analysis 16, 667-718.",
    "Wang et al., 2022": "Wang J, Gui L, Su WJ, Sabatti C, Owen AB (2022). Detecting multiple"
    " replicating signals using adaptive filtering procedures. The Annals of Statistics 50,"
    " 1890-1909.",
    "Zhang, 2010": "Zhang CH (2010). Nearly unbiased variable selection under minimax concave"
    " penalty. The Annals of Statistics 38, 894-942.",
    "Zhang et al., 2016": "Zhang H, Zheng Y, Zhang Z, et al. (2016). Estimating and testing"
    " high-dimensional mediation effects in epigenetic studies. Bioinformatics 32, 3150-3154.",
    "Zhang et al., 2021": "Zhang H, Zheng Y, Hou L, Zheng C, Liu L (2021). Mediation analysis for"
    " survival data with high-dimensional mediators. Bioinformatics 37, 3815-3821.",
    "Zhao and Luo, 2022": "Zhao Y, Luo X (2022). Pathway Lasso: pathway estimation and selection"
    " with high-dimensional mediators. Statistics and Its Interface 15, 39-50.",
    "Zhao et al., 2020": "Zhao Y, Lindquist MA, Caffo BS (2020). Sparse principal component based"
    " high-dimensional mediation analysis. Computational Statistics and Data Analysis 142, 106835.",
    "Zhou et al., 2020": "Zhou RR, Wang L, Zhao SD (2020). Estimation and inference for the"
    " indirect effect in high-dimensional linear mediation models. Biometrika 107, 573-589.",
}


def cited_in(texts: Iterable[str]) -> list[str]:
    """The full citations of the keys that occur in the texts."""
    text = " ".join(texts)
    return [citation for key, citation in REFERENCES.items() if key in text]
