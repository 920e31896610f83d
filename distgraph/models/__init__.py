"""The models, by the name that `model.name` gives them."""

from distgraph.models.base import Model
from distgraph.models.han import Han
from distgraph.models.mv_hetgnn.model import MvHetGnn
from distgraph.models.r_graphsage import RGraphSage
from distgraph.models.rahmen import Rahmen

MODELS: dict[str, type[Model]] = {
    "han": Han,
    "mv-hetgnn": MvHetGnn,
    "r-graphsage": RGraphSage,
    "rahmen": Rahmen,
}
