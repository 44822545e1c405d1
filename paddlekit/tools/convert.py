"""Converting datasets to another format."""

from typing import TYPE_CHECKING

from paddlekit.dataset_tools.converting import convert_folder as convert_folder
from paddlekit.paddlex.api.conversion import EasyData2COCO as EasyData2COCO
from paddlekit.paddlex.api.conversion import EasyData2ImageNet as EasyData2ImageNet
from paddlekit.paddlex.api.conversion import EasyData2Seg as EasyData2Seg
from paddlekit.paddlex.api.conversion import EasyData2VOC as EasyData2VOC
from paddlekit.paddlex.api.conversion import JingLing2COCO as JingLing2COCO
from paddlekit.paddlex.api.conversion import JingLing2ImageNet as JingLing2ImageNet
from paddlekit.paddlex.api.conversion import JingLing2Seg as JingLing2Seg
from paddlekit.paddlex.api.conversion import LabelMe2COCO as LabelMe2COCO
from paddlekit.paddlex.api.conversion import LabelMe2Seg as LabelMe2Seg
from paddlekit.paddlex.api.conversion import LabelMe2VOC as LabelMe2VOC
from paddlekit.paddlex.api.conversion import dataset_conversion as dataset_conversion
from paddlekit.paddlex.api.conversion import easydata2coco as easydata2coco
from paddlekit.paddlex.api.conversion import easydata2imagenet as easydata2imagenet
from paddlekit.paddlex.api.conversion import easydata2seg as easydata2seg
from paddlekit.paddlex.api.conversion import easydata2voc as easydata2voc
from paddlekit.paddlex.api.conversion import jingling2coco as jingling2coco
from paddlekit.paddlex.api.conversion import jingling2imagenet as jingling2imagenet
from paddlekit.paddlex.api.conversion import jingling2seg as jingling2seg
from paddlekit.paddlex.api.conversion import labelme2coco as labelme2coco
from paddlekit.paddlex.api.conversion import labelme2seg as labelme2seg
from paddlekit.paddlex.api.conversion import labelme2voc as labelme2voc
from paddlekit.runtime.lazy import lazy_names

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__)
