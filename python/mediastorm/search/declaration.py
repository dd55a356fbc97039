from mediastorm.index.declaration import CollectionJob, feature_models


class SearchJob(CollectionJob):
    name = "search"
    inputs = ("queries",)
    outputs = ("results",)
    written = ("answered",)
    follows_epoch = False
    files = staticmethod(feature_models)


JOB = SearchJob()
