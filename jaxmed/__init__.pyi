from . import datasets, plots, simulate
from ._compare import compare
from ._io.conversion import convert
from ._io.inputs import prepare
from ._io.store import load, load_comparison, load_scan
from ._meta import meta
from ._methods.bslmm.method import bslmm
from ._methods.composite.method import dact, hdmt
from ._methods.guo import guo
from ._methods.hdmm.method import hdmm
from ._methods.hilma.method import hilma
from ._methods.hima.method import hima, hima2
from ._methods.huang_pan import huang_pan
from ._methods.mediate import mediate
from ._methods.multivariate import multivariate
from ._methods.pathway_lasso.method import pathway_lasso
from ._methods.priors.method import gmm, horseshoe, ptg, spike_slab
from ._methods.ps5.method import ps5
from ._methods.single import single
from ._methods.spcma.method import spcma
from ._results.comparison import Comparison
from ._results.overlap import compare_exposures, fisher_combined, overlap
from ._results.pooling import pool
from ._results.result import Result
from ._results.scan import Scan
from ._runtime.hosts import join_hosts
from ._runtime.memory import limit_memory
from ._scan import scan
from ._study.study import Study
from .errors import InputError, JaxmedError, JaxmedWarning

__all__ = [
    "Comparison",
    "InputError",
    "JaxmedError",
    "JaxmedWarning",
    "Result",
    "Scan",
    "Study",
    "bslmm",
    "compare",
    "compare_exposures",
    "convert",
    "dact",
    "datasets",
    "fisher_combined",
    "gmm",
    "guo",
    "hdmm",
    "hdmt",
    "hilma",
    "hima",
    "hima2",
    "horseshoe",
    "huang_pan",
    "join_hosts",
    "limit_memory",
    "load",
    "load_comparison",
    "load_scan",
    "mediate",
    "meta",
    "multivariate",
    "overlap",
    "pathway_lasso",
    "plots",
    "pool",
    "prepare",
    "ps5",
    "ptg",
    "scan",
    "simulate",
    "single",
    "spcma",
    "spike_slab",
]

__version__: str
