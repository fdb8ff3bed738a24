<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
<object type="Machine" os_index="0" cpuset="0xf" complete_cpuset="0xf" nodeset="0x3" complete_nodeset="0x3" gp_index="1">
 <object type="Package" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1" gp_index="2">
  <object type="NUMANode" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1" gp_index="3"/>
  <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" gp_index="4"/>
  <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1" gp_index="5"/>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[10-1f]" gp_index="6">
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[11-11]" pci_busid="0000:10:01.0" gp_index="7">
    <object type="PCIDev" pci_busid="0000:11:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="8"/>
   </object>
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[12-12]" pci_busid="0000:10:02.0" gp_index="9">
    <object type="PCIDev" pci_busid="0000:12:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" gp_index="10">
     <object type="OSDev" name="rxe1" osdev_type="3" gp_index="11"/>
     <object type="OSDev" name="efa1" osdev_type="3" gp_index="12"/>
    </object>
   </object>
  </object>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[20-2f]" gp_index="13">
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[21-21]" pci_busid="0000:20:01.0" gp_index="14">
    <object type="PCIDev" pci_busid="0000:21:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="15"/>
   </object>
  </object>
 </object>
 <object type="Package" os_index="1" cpuset="0xc" complete_cpuset="0xc" nodeset="0x2" complete_nodeset="0x2" gp_index="16">
  <object type="NUMANode" os_index="1" cpuset="0xc" complete_cpuset="0xc" nodeset="0x2" complete_nodeset="0x2" gp_index="17"/>
  <object type="PU" os_index="2" cpuset="0x4" complete_cpuset="0x4" nodeset="0x2" complete_nodeset="0x2" gp_index="18"/>
  <object type="PU" os_index="3" cpuset="0x8" complete_cpuset="0x8" nodeset="0x2" complete_nodeset="0x2" gp_index="19"/>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[30-3f]" gp_index="20">
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[31-31]" pci_busid="0000:30:01.0" gp_index="21">
    <object type="PCIDev" pci_busid="0000:31:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="22"/>
   </object>
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[32-32]" pci_busid="0000:30:02.0" gp_index="23">
    <object type="PCIDev" pci_busid="0000:32:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="24"/>
   </object>
  </object>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[40-4f]" gp_index="25">
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[41-41]" pci_busid="0000:40:01.0" gp_index="26">
    <object type="PCIDev" pci_busid="0000:41:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" gp_index="27">
     <object type="OSDev" name="rxe0" osdev_type="3" gp_index="28"/>
     <object type="OSDev" name="efa0" osdev_type="3" gp_index="29"/>
    </object>
   </object>
  </object>
 </object>
</object>
<distances2 type="PCIDev" nbobjs="4" kind="9" name="NVLinkBandwidth" indexing="gp">
 <indexes length="11">8 15 22 24 </indexes>
 <u64values length="32">0 0 9 0 0 0 0 9 9 0 0 0 0 9 0 0 </u64values>
</distances2>
</topology>
